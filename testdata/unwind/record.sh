#!/bin/sh
# Makes the recordings of stacks.c again, on an amd64 machine with gcc, its
# aarch64 cross compiler and QEMU.
#
# Usage: record.sh ARM64_KERNEL
set -eu
kernel=$(realpath "$1")
cd "$(dirname "$0")"
tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT
flags="-O2 -s -pthread -DPROGRAM_ONLY=1 ../c/stacks.c"

gcc $flags -o "$tmp/amd64"
env -i "$tmp/amd64" >"$tmp/samples"
gzip -9n <"$tmp/amd64" >amd64.elf.gz
gzip -9n <"$tmp/samples" >amd64.samples.gz

mkdir -p "$tmp/root/lib"
aarch64-linux-gnu-gcc $flags -mbranch-protection=standard -o "$tmp/root/program"
for lib in ld-linux-aarch64.so.1 libc.so.6 libgcc_s.so.1; do
	cp "$(aarch64-linux-gnu-gcc -print-file-name=$lib)" "$tmp/root/lib"
done
GOARCH=arm64 CGO_ENABLED=0 go build -o "$tmp/root/init" ./guest
(cd "$tmp/root" && find . | cpio --quiet -o -H newc) >"$tmp/initrd"
# -icount lets the timer interrupt any instruction.
qemu-system-aarch64 -M virt -cpu max,pauth-impdef=on -accel tcg -icount shift=3,sleep=off -m 512 \
	-nic none -nographic -no-reboot -kernel "$kernel" -initrd "$tmp/initrd" \
	-append 'console=ttyAMA0 quiet panic=-1' </dev/null | tr -d '\r' >"$tmp/console"
grep -q '^complete' "$tmp/console" || { cat "$tmp/console"; exit 1; }
gzip -9n <"$tmp/root/program" >arm64.elf.gz
sed -n 's/^data //p' "$tmp/console" | tr a-f A-F | basenc -d --base16 >arm64.samples.gz
