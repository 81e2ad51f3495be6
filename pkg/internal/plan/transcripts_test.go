package plan_test

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast-csi/holdfast/pkg/test/sim"
)

var update = flag.Bool("update", false, "rewrite the transcripts with what the planner does now")

func TestTranscripts(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.txt") // the pattern is well-formed
	if len(files) == 0 {
		t.Fatal("no transcripts")
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			want, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			got, err := sim.Play(string(want), sim.Tamper{})
			if err != nil {
				t.Errorf("%s:\n%v", file, err)
			}
			if *update {
				if err := os.WriteFile(file, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			} else if diff := cmp.Diff(strings.Split(string(want), "\n"), strings.Split(got, "\n")); diff != "" {
				t.Errorf("%s differs (-written +now); if that is right, run make transcripts:\n%s", file, diff)
			}
		})
	}
}
