package profiler

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/exporter/pprof"
	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/export/otlpclient"
	"github.com/selfperf/selfperf/internal/export/otlpenv"
	"github.com/selfperf/selfperf/internal/session"
)

const (
	eventsVariable   = "SELFPERF_EVENTS"
	engineVariable   = "SELFPERF_ENGINE"
	outputVariable   = "SELFPERF_OUTPUT"
	intervalVariable = "SELFPERF_INTERVAL"

	disabledByVariable = "OTEL_SDK_DISABLED is true, and no other output is set"
)

const (
	defaultInterval = 10 * time.Second
	minInterval     = 10 * time.Millisecond
	defaultBudget   = 0.01

	defaultRecorderFrequency = 997
	defaultRecorderWindow    = 10 * time.Second
	defaultRecorderBytes     = 32 << 20
	minRecorderBytes         = 4 << 20
	maxRecorderBytes         = 1 << 30
)

// config is the options and the variables, merged and checked.
type config struct {
	session.Config
	output    setting
	exporters []exporter.Exporter
	noOTLP    bool
	meters    metric.MeterProvider
}

// setting is a value as text, and the option or variable that gave it, if one did.
type setting struct{ from, value string }

func choose[T any](option *T, optionName, variable string) setting {
	if option != nil {
		return setting{optionName, strings.TrimSpace(fmt.Sprint(*option))}
	}
	if value := strings.TrimSpace(os.Getenv(variable)); value != "" {
		return setting{variable, value}
	}
	return setting{}
}

func (s setting) blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", s.from, err)
}

func configure(opts []Option) (*config, error) {
	var o options
	for _, opt := range opts {
		if opt != nil {
			opt.apply(&o)
		}
	}
	c := &config{output: choose(o.output, "WithOutput", outputVariable), exporters: o.exporters, noOTLP: o.noOTLP, meters: o.meters}
	c.Logger, c.Strict = slog.New(containedHandler{cmp.Or(o.logger, slog.Default()).Handler()}), o.strict
	err := errors.Join(
		checkVariableNames(),
		c.setEvents(choose(o.events, "WithEvents", eventsVariable)),
		c.setEngine(choose(o.engine, "WithEngine", engineVariable)),
		c.setInterval(choose(o.interval, "WithInterval", intervalVariable)),
		c.setBudget(o.budget),
		c.setRecorder(o.recorder),
	)
	if slices.Contains(o.exporters, nil) {
		err = errors.Join(err, errors.New("WithExporter: the exporter is nil"))
	}
	if err != nil {
		return nil, err
	}
	if c.Resource, err = otlpenv.Resource(o.resource); err != nil {
		c.Logger.Warn("selfperf: part of the resource is ignored", "error", err)
	}
	return c, nil
}

// checkVariableNames refuses a variable that looks like a slip for one of ours. Others
// with our prefix may be the program's own, or come from Kubernetes, which makes them up
// from the names of services.
func checkVariableNames() error {
	const prefix = "SELFPERF_"
	known := []string{eventsVariable, engineVariable, outputVariable, intervalVariable}
	var errs []error
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		word, ours := strings.CutPrefix(strings.ToUpper(name), prefix)
		fromKubernetes := strings.Contains(word, "_SERVICE_") || strings.Contains(word, "_PORT")
		if !ours || value == "" || fromKubernetes || slices.Contains(known, name) {
			continue
		}
		for _, right := range known {
			rightWord := right[len(prefix):]
			if strings.HasPrefix(word, rightWord) || event.Suggest(strings.ToLower(word), []string{strings.ToLower(rightWord)}) != "" {
				errs = append(errs, fmt.Errorf("unknown variable %s (did you mean %s?); the variables are %s", name, right, strings.Join(known, ", ")))
				break
			}
		}
	}
	return errors.Join(errs...)
}

func (c *config) setEvents(s setting) (err error) {
	if s.from == "" {
		c.Events, err = event.Parse(event.Default)
		c.Events[0].RateNamed = false
		return err
	}
	c.Events, err = event.Parse(s.value)
	return s.blame(err)
}

func (c *config) setEngine(s setting) error {
	engines := []string{engine.Auto, engine.BPF, engine.Perf, engine.Timer, engine.Runtime}
	if c.Engine = strings.ToLower(cmp.Or(s.value, engine.Auto)); !slices.Contains(engines, c.Engine) {
		return s.blame(event.Unknown("engine", s.value, engines))
	}
	return nil
}

func (c *config) setInterval(s setting) (err error) {
	if c.Interval = defaultInterval; s.from == "" {
		return nil
	}
	if c.Interval, err = time.ParseDuration(s.value); err != nil || c.Interval < minInterval {
		return s.blame(fmt.Errorf("%q is not a valid interval: give a duration of %v or more with its unit, such as 500ms, 10s or 1m", s.value, minInterval))
	}
	return nil
}

func (c *config) setBudget(share *float64) error {
	if c.Budget = defaultBudget; share == nil {
		return nil
	}
	if c.Budget, c.BudgetSet = *share, true; *share > 0 && *share <= 1 {
		return nil
	}
	return fmt.Errorf("WithOverheadBudget: %v is not a share above 0 and up to 1; for 1%%, give 0.01", *share)
}

func (c *config) setRecorder(r *FlightRecorder) error {
	if r == nil {
		return nil
	}
	from := setting{from: "WithFlightRecorder"}
	events, err := event.Parse(Event{Name: "cpu", Frequency: cmp.Or(r.Frequency, defaultRecorderFrequency)}.String())
	if err != nil {
		return from.blame(err)
	}
	c.Recorder = &session.RecorderConfig{
		Event: events[0], Window: cmp.Or(r.Window, defaultRecorderWindow), MaxBytes: cmp.Or(r.MaxBytes, defaultRecorderBytes),
	}
	switch {
	case c.Recorder.Window < minInterval:
		return from.blame(fmt.Errorf("its Window is %v, and must be %v or more, such as 10*time.Second", r.Window, minInterval))
	case c.Recorder.MaxBytes < minRecorderBytes || c.Recorder.MaxBytes > maxRecorderBytes:
		return from.blame(fmt.Errorf("its MaxBytes is %d, and must be from 4 MiB to 1 GiB", r.MaxBytes))
	}
	return nil
}

// disabled reports whether OpenTelemetry's switch leaves nobody to profile for.
func (c *config) disabled() bool {
	return otlpenv.Disabled() && len(c.exporters) == 0 && c.output.value == ""
}

// openExporters opens nothing that would need closing before the first export.
func (c *config) openExporters() ([]exporter.Exporter, error) {
	exporters := slices.Clone(c.exporters)
	if len(exporters) == 0 && !c.noOTLP {
		otlp, err := otlpclient.Default()
		if err != nil {
			return nil, err
		}
		if otlp != nil {
			exporters = append(exporters, otlp)
		}
	}
	if c.output.value != "" {
		files, err := pprof.New(c.output.value)
		if err != nil {
			return nil, c.output.blame(err)
		}
		exporters = append(exporters, files)
	}
	return exporters, nil
}
