//go:build withplugin

package main

import (
	"log"
	"os"
	"plugin"
)

func init() {
	more = append(more, func() func() {
		p, err := plugin.Open(os.Args[1])
		if err != nil {
			log.Fatal(err)
		}
		work, err := p.Lookup("Work")
		if err != nil {
			log.Fatal(err)
		}
		return work.(func())
	})
}
