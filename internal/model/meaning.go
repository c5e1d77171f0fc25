package model

// RequestsCounter begins the comment "requests: 123", which says how many requests the
// program served during a profile.
const RequestsCounter = "requests"

// IsLevel reports whether p shows the state at one moment, as the heap does. Such profiles
// do not add up over time.
func IsLevel(p *Profile) bool {
	switch p.ValueType.Name {
	case "inuse_space", "inuse_objects", "goroutine", "goroutineleak":
		return true
	}
	return false
}
