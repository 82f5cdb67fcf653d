package dump

import (
	"fmt"
)

func atLine(line int, err error) error { return fmt.Errorf("line %d: %w", line, err) }

func errDuplicateKey(key string) error { return fmt.Errorf("duplicate key %.80q", key) }

func errTooDeep() error { return fmt.Errorf("nested too deeply: the limit is %d levels", maxDepth) }
