// Package profiler profiles the program that it is part of. Each sample holds the
// kernel, C and Go frames as one stack, with the tags of the request.
//
//	p, err := profiler.Start()
//	if err != nil {
//		log.Print(err) // a nil profiler is safe to use
//	}
//	defer p.Stop(context.Background())
//
// By default it samples CPU time 99 times a second, and sends a profile every ten
// seconds to the OTLP endpoint that the OTEL_* variables name. Each [Option] changes a
// setting, and beats the SELFPERF_* variable that does the same. Importing the package
// auto beneath this one starts a profiler from those variables alone.
//
// It uses what rights the process has, and needs none. [Profiler.Status] and
// [Doctor] say what is missing, and how to get it.
//
// [Do], [Middleware] and [TracerProvider] tag samples. They work whether or not a
// profiler runs, so a program can leave them in place.
//
// [Profiler.SlowRequests] says why requests were slow, and [Profiler.History] what
// happened earlier, or before a crash.
//
// # Compatibility
//
// Structs may gain fields, so name the fields in a literal and do not compare structs
// with ==. Lists of names, such as those of engines and features, may grow. The wording
// of errors, of log messages and of other text for people may change.
package profiler
