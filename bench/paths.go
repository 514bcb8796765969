package main

func pathsTable(func(string) bool) string { return "" }
