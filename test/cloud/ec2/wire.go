package ec2

import (
	"context"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// Region is that of every volume and instance.
const Region = "us-east-1"

// Volumes and instances are created in PrimaryZone. A Multi-AZ volume has its other replica in StandbyZone.
const (
	PrimaryZone = Region + "a"
	StandbyZone = Region + "b"
)

// Env is the whole of the AWS configuration for a program that talks to an endpoint.
func Env(endpoint string) []string {
	return []string{
		"AWS_EC2_METADATA_DISABLED=true", "AWS_ACCESS_KEY_ID=dummy", "AWS_SECRET_ACCESS_KEY=dummy",
		"AWS_REGION=" + Region, "AWS_ENDPOINT_URL_STS=" + endpoint, "AWS_ENDPOINT_URL=" + endpoint,
	}
}

// Refusal is an error as EC2 reports it.
type Refusal struct {
	Status  int    `xml:"-"`
	Code    string `xml:"Errors>Error>Code"`
	Message string `xml:"Errors>Error>Message"`
}

// The refusals that any action can get.
var (
	Throttled = Refusal{http.StatusServiceUnavailable, "RequestLimitExceeded", "Too many requests."}
	Denied    = Refusal{http.StatusUnauthorized, "AuthFailure", "These credentials are not valid."}
)

// Unauthorized is the refusal of an action that the policy lacks.
var Unauthorized = Refusal{http.StatusForbidden, "UnauthorizedOperation", "The policy does not allow this action."}

// The reasons for which an instance is stopped.
const (
	ShutDown    = "Client.UserInitiatedShutdown"
	Hibernation = "Client.UserInitiatedHibernate"
)

func (r Refusal) Error() string { return r.Code + ": " + r.Message }

// Write sends the refusal as a reply.
func (r Refusal) Write(w http.ResponseWriter) {
	w.WriteHeader(r.Status)
	_ = xml.NewEncoder(w).EncodeElement(r, xml.StartElement{Name: xml.Name{Local: "Response"}}) // the client has gone
}

// call makes a request with no SDK. EC2's own errors come back as a Refusal.
func call(endpoint, action string, form url.Values) (string, error) {
	form.Set("Action", action)
	form.Set("Version", "2016-11-15")
	request, err := http.NewRequestWithContext(context.Background(), http.MethodPost, endpoint, strings.NewReader(form.Encode()))
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	// moto reads the service and region from here, and checks no signature.
	request.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=dummy/20260101/"+Region+"/ec2/aws4_request, SignedHeaders=host, Signature=0")
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode == http.StatusOK {
		return string(body), err
	}
	refusal := Refusal{Status: reply.StatusCode}
	if xml.Unmarshal(body, &refusal) != nil {
		return "", fmt.Errorf("%s: %s: %s", action, reply.Status, body)
	}
	return "", refusal
}

// describe asks the endpoint in an Env about one object.
func describe(env []string, action, filter, id string, reply any) error {
	_, endpoint, _ := strings.Cut(env[len(env)-1], "=")
	body, err := call(endpoint, action, url.Values{"Filter.1.Name": {filter}, "Filter.1.Value.1": {id}})
	if err != nil {
		return err
	}
	return xml.Unmarshal([]byte(body), reply)
}

// Volume is what DescribeVolumes says. Its ID is "" if there is no such volume.
type Volume struct {
	ID        string   `xml:"volumeSet>item>volumeId"`
	Zone      string   `xml:"volumeSet>item>availabilityZone"`
	Instances []string `xml:"volumeSet>item>attachmentSet>item>instanceId"`
	States    []string `xml:"volumeSet>item>attachmentSet>item>status"`
}

// DescribeVolume asks the endpoint in an Env.
func DescribeVolume(env []string, handle string) (v Volume, err error) {
	err = describe(env, "DescribeVolumes", "volume-id", handle, &v)
	return v, err
}

// Instance is what DescribeInstances says.
type Instance struct {
	State  string `xml:"reservationSet>item>instancesSet>item>instanceState>name"`
	Reason string `xml:"reservationSet>item>instancesSet>item>stateReason>code"`
}

// DescribeInstance asks the endpoint in an Env.
func DescribeInstance(env []string, id string) (i Instance, err error) {
	err = describe(env, "DescribeInstances", "instance-id", id, &i)
	return i, err
}
