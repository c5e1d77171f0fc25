//go:build !race && (amd64 || arm64)

package stacks

const underRace = false
