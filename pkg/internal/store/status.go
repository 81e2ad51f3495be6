package store

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
)

// statusPatch has either a result or one error.
type statusPatch struct {
	*callResult
	AttachError **volumeError `json:"attachError,omitempty"`
	DetachError **volumeError `json:"detachError,omitempty"`
}

// callResult is that of a Publish or Unpublish that succeeded.
type callResult struct {
	Attached bool               `json:"attached"`
	Metadata map[string]*string `json:"attachmentMetadata"`
}

// volumeError differs from the API's type in that no code clears the last one.
type volumeError struct {
	Time      metav1.Time `json:"time"`
	Message   string      `json:"message"`
	ErrorCode *int32      `json:"errorCode"`
}

// statusOf returns nil for a step that writes no status.
func statusOf(step plan.Step, va *VA, now time.Time) *statusPatch {
	switch step.Action {
	case plan.MarkAttached, plan.MarkUnattached:
		result := &callResult{Attached: step.Action == plan.MarkAttached}
		if len(step.PublishContext) > 0 {
			result.Metadata = map[string]*string{}
			for key := range va.Status.AttachmentMetadata {
				result.Metadata[key] = nil
			}
			for key, value := range step.PublishContext {
				result.Metadata[key] = &value
			}
		}
		null := new(*volumeError)
		return &statusPatch{callResult: result, AttachError: null, DetachError: null}
	case plan.ShowError:
		problem := &volumeError{Time: metav1.NewTime(now), Message: step.Problem.Text}
		if step.Problem.Code != 0 {
			problem.ErrorCode = &step.Problem.Code
		}
		if step.Problem.Detach {
			return &statusPatch{DetachError: &problem}
		}
		return &statusPatch{AttachError: &problem}
	}
	return nil
}
