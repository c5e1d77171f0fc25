//go:build amd64 || arm64

package signal

import (
	"unsafe"

	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/sample"
)

// The assembler sees only this package's types and constants. These give it
// what it needs of other packages.
//
//nolint:unused // handler.h uses them
const (
	lGStackLo       = unsafe.Offsetof(goruntime.Layout{}.GStackLo)
	lGStackHi       = unsafe.Offsetof(goruntime.Layout{}.GStackHi)
	lGM             = unsafe.Offsetof(goruntime.Layout{}.GM)
	lGSchedSP       = unsafe.Offsetof(goruntime.Layout{}.GSchedSP)
	lGSchedPC       = unsafe.Offsetof(goruntime.Layout{}.GSchedPC)
	lGSchedBP       = unsafe.Offsetof(goruntime.Layout{}.GSchedBP)
	lGSchedLR       = unsafe.Offsetof(goruntime.Layout{}.GSchedLR)
	lGStatus        = unsafe.Offsetof(goruntime.Layout{}.GStatus)
	lGID            = unsafe.Offsetof(goruntime.Layout{}.GID)
	lGLabels        = unsafe.Offsetof(goruntime.Layout{}.GLabels)
	lMG0            = unsafe.Offsetof(goruntime.Layout{}.MG0)
	lMCurG          = unsafe.Offsetof(goruntime.Layout{}.MCurG)
	lMProcID        = unsafe.Offsetof(goruntime.Layout{}.MProcID)
	lMVDSOSP        = unsafe.Offsetof(goruntime.Layout{}.MVDSOSP)
	lMVDSOPC        = unsafe.Offsetof(goruntime.Layout{}.MVDSOPC)
	lMSignalPending = unsafe.Offsetof(goruntime.Layout{}.MSignalPending)
	lMIsExtra       = unsafe.Offsetof(goruntime.Layout{}.MIsExtra)
	lTLSOffset      = unsafe.Offsetof(goruntime.Layout{}.TLSOffset)
	lHasTLS         = unsafe.Offsetof(goruntime.Layout{}.HasTLS)
	lTextLo         = unsafe.Offsetof(goruntime.Layout{}.TextLo)
	lTextHi         = unsafe.Offsetof(goruntime.Layout{}.TextHi)
	lCallbackLo     = unsafe.Offsetof(goruntime.Layout{}.CallbackLo)
	lCallbackHi     = unsafe.Offsetof(goruntime.Layout{}.CallbackHi)
	lCallbackLink   = unsafe.Offsetof(goruntime.Layout{}.CallbackLink)
	lVDSOLink       = unsafe.Offsetof(goruntime.Layout{}.VDSOLink)

	statusCopyStack = goruntime.StatusCopyStack
	topBytes        = sample.TopBytes
	redZone         = sample.RedZone
	rootSlack       = sample.RootSlack
	signalNumber    = int(Number)

	// pollHup is the last si_code of a signal that a descriptor sends. The first is 1.
	pollHup = 6

	// trustedDepth is how far down a thread's stack surely reaches. The smallest
	// that Go asks of a C library is musl's 128 KiB, and its own have exact bounds.
	trustedDepth = 64 << 10
)
