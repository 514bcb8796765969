package recipes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/client"
)

// newAPIClient returns a client that waits and retries when the server says to.
func newAPIClient() *http.Client {
	return &http.Client{Transport: &client.Transport{}, Timeout: 2 * time.Minute}
}

// postToAPI sends one JSON body with c, which comes from newAPIClient.
func postToAPI(ctx context.Context, c *http.Client, url, apiKey string, body []byte) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+apiKey)
	req.Header.Set("Content-Type", "application/json")

	resp, err := c.Do(req)
	if wait, ok := errors.AsType[*client.WaitError](err); ok {
		return fmt.Errorf("not sent; try again in %v", wait.Wait.Round(time.Second))
	}
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= 300 { // includes a 429 that the transport gave up on
		return fmt.Errorf("the API answered %s", resp.Status)
	}
	return nil
}
