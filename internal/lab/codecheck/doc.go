// Package codecheck holds the whole module to the rules in CONTRIBUTING.md that no linter
// knows. It has only tests.
package codecheck
