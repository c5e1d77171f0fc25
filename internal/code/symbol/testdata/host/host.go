// Command host checks the names of its own code and of the plugin that its argument
// names, and prints the files that it found them in.
package main

import (
	"fmt"
	"log"
	"os"
	"plugin"

	"github.com/selfperf/selfperf/internal/code/mapping"
	"github.com/selfperf/selfperf/internal/code/symbol"
	"github.com/selfperf/selfperf/internal/code/symbol/native"
	"github.com/selfperf/selfperf/internal/code/symbol/testdata/stacks"
)

func main() {
	s := symbol.New(symbol.ProcessFiles(mapping.New(mapping.Options{}), native.New(native.Options{})))
	p, err := plugin.Open(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	call, err := p.Lookup("Call")
	if err != nil {
		log.Fatal(err)
	}
	cases := stacks.Cases()
	cases["plugin"] = call.(func(func()))
	for name, via := range cases {
		l, mappings, err := stacks.Check(s, via)
		if err != nil {
			log.Fatalf("%s: %v", name, err)
		}
		m := mappings[l.Mapping]
		fmt.Printf("%s: mapping %d is %s, with an ID: %v\n", name, l.Mapping, m.File, m.GoBuildID != "")
	}
}
