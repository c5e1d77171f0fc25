// Package routers tests the recipes of docs/tags.md against the routers themselves. It is a module
// of its own, so that they stay out of users' builds.
package routers
