// Command racy has a data race, and then waits to be killed.
package main

import (
	"fmt"
	"os"
	"sync"
	"time"
)

func main() {
	count := 0
	var group sync.WaitGroup
	group.Go(func() { count++ })
	time.Sleep(10 * time.Millisecond) // A sleep orders nothing, as far as the detector knows.
	count++
	group.Wait()
	fmt.Fprintln(os.Stderr, "counted", count)
	time.Sleep(time.Hour)
}
