package disk

import (
	"errors"
	"testing"
)

func TestAShareIsLeftToOthers(t *testing.T) {
	for u, room := range map[usage]bool{
		{}:                                     true,
		{freeBytes: 200 << 10, bytes: 1 << 20}: true,
		{freeBytes: 110 << 10, bytes: 1 << 20}: false,
		{freeBytes: 1 << 30, bytes: 1 << 40}:   true,
		{freeBytes: 256 << 20, bytes: 1 << 40}: false,
		{freeFiles: 11, files: 100}:            true,
		{freeFiles: 10, files: 100}:            false,
	} {
		if err := u.check(16 << 10); (err == nil) != room || err != nil && !errors.Is(err, ErrLow) {
			t.Errorf("%+v: %v", u, err)
		}
	}
}
