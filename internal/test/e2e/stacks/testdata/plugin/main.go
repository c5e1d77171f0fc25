// Plugin is hot code that is loaded after Start.
package main

//go:noinline
func Work() {
	inlined() // Work
}

func inlined() {
	spin(1e6) // inlined
}

//go:noinline
func spin(n int) (x int) {
	for range n {
		x = x*31 + 1
	}
	return x
}
