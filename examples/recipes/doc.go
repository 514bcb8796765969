// Package recipes holds the recipes of the manual, in a file for each page, so that they are
// compiled and tested. They are for pasting into a program, not for importing.
package recipes
