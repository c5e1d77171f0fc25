// Package threads follows the threads of this process as they come and go.
//
// A thread that is watched has a perf event whose records tell at once of the threads
// that it makes, the code that it maps, and its end: one that a sampler lends, or else
// a dummy. Watching costs locked memory and time on each context switch, so only
// threads that have perf events anyway are watched. While any thread is not, the list
// in /proc is read instead: seldom as a rule, and often while threads come and go.
package threads
