//go:build !long

package connectortest

const long = false
