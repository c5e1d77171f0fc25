// Package foreign tests stacks through code that Go runs without cgo: WebAssembly that
// wazero has compiled, and C that purego calls. Run it with CGO_ENABLED=0 too, where purego
// brings its own glue, and with the build tag perfmap, under which wazero lists its code.
package foreign
