// Command deepmount mounts an AI agent's workspace as a real directory.
package main

import (
	"os"

	"github.com/deepmount/deepmount/internal/app/cli"
)

func main() { os.Exit(cli.Run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }
