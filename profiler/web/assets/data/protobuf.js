// The wire format of protocol buffers, as far as pprof uses it.

// ProtoWriter builds one message. Numbers are whole, and may be BigInts.
class ProtoWriter {
  constructor() {
    this.bytes = [];
  }

  varint(value) {
    if (typeof value === 'bigint' || value < 0) {
      let rest = BigInt.asUintN(64, BigInt(value));
      for (; rest > 127n; rest >>= 7n) this.bytes.push(Number(rest & 127n) | 128);
      value = Number(rest);
    }
    for (; value > 127; value = Math.floor(value / 128)) this.bytes.push(value % 128 | 128);
    this.bytes.push(value);
  }

  // numbers writes fields 1, 2 and so on, but for those that are zero.
  numbers(...values) {
    values.forEach((value, i) => this.number(i + 1, value));
    return this;
  }

  number(field, value) {
    if (value) [field << 3, value].forEach((part) => this.varint(part));
    return this;
  }

  block(field, bytes) {
    this.varint(field << 3 | 2);
    this.varint(bytes.length);
    for (let i = 0; i < bytes.length; i++) this.bytes.push(bytes[i]);
    return this;
  }

  packed(field, values) {
    const list = new ProtoWriter();
    for (const value of values) list.varint(value);
    return this.block(field, list.bytes);
  }
}

const protoNumbers = (...values) => new ProtoWriter().numbers(...values).bytes;

// ProtoReader reads one message. A number is a BigInt only if it is too large to be exact.
class ProtoReader {
  constructor(bytes) {
    Object.assign(this, {bytes, at: 0});
  }

  take(length) {
    if (length > this.bytes.length - this.at) throw new Error('it ends in the middle of a field');
    return this.bytes.subarray(this.at, this.at += length);
  }

  varint() {
    const {bytes, at} = this;
    let value = 0, scale = 1;
    do {
      if (this.at === bytes.length || this.at - at === 10) throw new Error('it has a broken number');
      value += (bytes[this.at] & 127) * scale;
      scale *= 128;
    } while (bytes[this.at++] > 127);
    if (Number.isSafeInteger(value)) return value;
    return bytes.subarray(at, this.at).reduceRight((high, byte) => high << 7n | BigInt(byte & 127), 0n);
  }

  // fields returns for each field number the list of its values: numbers, or bytes.
  fields() {
    const all = {};
    while (this.at < this.bytes.length) {
      const key = Number(this.varint()), type = key & 7;
      if (![0, 1, 2, 5].includes(type)) throw new Error('it is not a protocol buffer');
      (all[key >>> 3] ??= []).push(type === 0 ? this.varint() : this.take(type === 2 ? Number(this.varint()) : type === 1 ? 8 : 4));
    }
    return all;
  }
}

function protoFields(bytes) {
  if (!(bytes instanceof Uint8Array)) throw new Error('it has a number in the place of a message');
  return new ProtoReader(bytes).fields();
}

// protoList returns the numbers of a repeated field, packed or not.
function protoList(values = []) {
  const list = [];
  for (const value of values) {
    if (!(value instanceof Uint8Array)) list.push(value);
    else for (const reader = new ProtoReader(value); reader.at < value.length;) list.push(reader.varint());
  }
  return list;
}
