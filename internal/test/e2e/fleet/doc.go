// Package fleet tests a service that has nothing but the import of profiler/auto, from outside.
package fleet
