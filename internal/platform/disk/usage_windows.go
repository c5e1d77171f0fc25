package disk

import "golang.org/x/sys/windows"

func usageOf(dir string) (u usage) {
	name, err := windows.UTF16PtrFromString(dir)
	if err != nil || windows.GetDiskFreeSpaceEx(name, &u.freeBytes, &u.bytes, nil) != nil {
		return usage{}
	}
	return u
}
