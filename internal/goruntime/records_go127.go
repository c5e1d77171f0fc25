//go:build go1.27

package goruntime

import "reflect"

// recordType finds a struct of internal/profilerecord in the program.
func recordType(name string) (reflect.Type, bool) {
	list, ok := typeNamed("[]profilerecord." + name)
	if !ok {
		return nil, false
	}
	return list.Elem(), true
}
