// Package host finds out what Linux lets this process do, by trying in ways that
// cannot harm it, and says how to get what is missing. Nothing is cached, since
// rights can change while a program runs.
package host
