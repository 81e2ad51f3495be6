package ec2probe

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"k8s.io/klog/v2"
)

// driverEndpoint is the EBS driver's own name for its endpoint. As there, it wins over the SDK's.
const driverEndpoint = "AWS_EC2_ENDPOINT"

type (
	regionFunc = func(context.Context) (string, error)
	option     = func(*ec2.Options)
)

// client holds functions, not the SDK's client in an interface, so that the linker can drop the rest of the EC2 API.
type client struct {
	volumes     func(context.Context, *ec2.DescribeVolumesInput, ...option) (*ec2.DescribeVolumesOutput, error)
	instances   func(context.Context, *ec2.DescribeInstancesInput, ...option) (*ec2.DescribeInstancesOutput, error)
	credentials aws.CredentialsProvider
}

// connect makes no call to AWS. It fails with a lack, or with the error of region, which may be nil.
func connect(ctx context.Context, region regionFunc) (client, error) {
	cfg, err := config.LoadDefaultConfig(ctx)
	if err == nil && cfg.Region == "" && region != nil {
		var found string
		if found, err = region(ctx); err != nil {
			return client{}, fmt.Errorf("looking for the region: %w", err)
		}
		// STS needs it too, so the credentials are set up again.
		cfg, err = config.LoadDefaultConfig(ctx, config.WithRegion(found))
	}
	if err != nil {
		return client{}, lack{"the AWS configuration cannot be loaded", err}
	}
	if cfg.Region == "" {
		return client{}, lack{"no AWS region", errors.New("set AWS_REGION on this container")}
	}
	sdk := ec2.NewFromConfig(cfg, func(o *ec2.Options) {
		if endpoint := strings.TrimSpace(os.Getenv(driverEndpoint)); endpoint != "" {
			o.BaseEndpoint = &endpoint
		}
		o.Retryer = leaveThrottling{o.Retryer.(aws.RetryerV2)}
	})
	endpoint, err := resolve(ctx, sdk.Options())
	if err != nil {
		return client{}, lack{"AWS_REGION, AWS_USE_FIPS_ENDPOINT and the endpoint URL lead to no EC2 endpoint", err}
	}
	klog.FromContext(ctx).Info("Probing EC2", "region", cfg.Region, "endpoint", endpoint.Host)
	return client{sdk.DescribeVolumes, sdk.DescribeInstances, cfg.Credentials}, nil
}

// signIn tells a container that has no credentials from passing trouble at their source.
func (c client) signIn(ctx context.Context) error {
	_, err := c.credentials.Retrieve(ctx)
	status := statusOf(err)
	if err == nil || throttled(err) || status == http.StatusTooManyRequests || status >= http.StatusInternalServerError {
		return err
	}
	// The chain ends at the instance's role if nothing is configured, and most pods are kept from that by a timeout.
	source, ok := c.credentials.(aws.CredentialProviderSource)
	lastResort := ok && slices.Contains(source.ProviderSources(), aws.CredentialSourceIMDS)
	if lastResort || status >= http.StatusBadRequest || lacksToken() {
		return lack{"no AWS credentials", err}
	}
	return err
}

// lacksToken reports whether this container has IRSA's variables and not its mount. The SDK's error does not tell.
func lacksToken() bool {
	path := os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE")
	_, err := os.Stat(path) //nolint:gosec // the SDK reads the same file
	return path != "" && err != nil
}

func resolve(ctx context.Context, o ec2.Options) (url.URL, error) {
	endpoint, err := o.EndpointResolverV2.ResolveEndpoint(ctx, ec2.EndpointParameters{
		Region: &o.Region, Endpoint: o.BaseEndpoint,
		UseFIPS:      new(o.EndpointOptions.UseFIPSEndpoint == aws.FIPSEndpointStateEnabled),
		UseDualStack: new(o.EndpointOptions.UseDualStackEndpoint == aws.DualStackEndpointStateEnabled),
	})
	if err == nil && endpoint.URI.Host == "" {
		err = fmt.Errorf("%q is not a URL", endpoint.URI.String())
	}
	return endpoint.URI, err
}

// leaveThrottling keeps the SDK from repeating a throttled call by itself. It
// would slow down that call alone, and the account needs all of ours to wait.
type leaveThrottling struct{ aws.RetryerV2 }

func (r leaveThrottling) IsErrorRetryable(err error) bool {
	return !throttled(err) && r.RetryerV2.IsErrorRetryable(err)
}

func throttled(err error) bool {
	return retry.IsErrorThrottles(retry.DefaultThrottles).IsErrorThrottle(err).Bool()
}
