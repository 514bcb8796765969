// Saas is an API that is sold in plans, with quotas for each second, day and billing
// month, and a login with a lockout. The limits are declared in limits.go.
package main

import (
	"flag"
	"fmt"
	"log"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "the `address` to listen on")
	storeFlags := demo.StoreFlags()
	flag.Parse()

	store, err := storeFlags.Open("saas:")
	if err != nil {
		log.Fatal(err)
	}
	var opts []ratelimit.Option
	if store != nil {
		opts = append(opts, ratelimit.WithStore(store))
	}
	err = demo.Serve(*addr, newAPI(logWarning, opts...), func(url string) {
		fmt.Printf(greeting, url)
		if store != nil {
			fmt.Print(whatIsShared)
		}
	})
	if err != nil {
		log.Fatal(err)
	}
}

// logWarning stands in for a mail to the tenant.
func logWarning(tenantID string, q ratelimit.Quota) {
	log.Printf("warning: %s has used %d of its %d credits for the %s", tenantID, q.Used, q.Limit.Count(), q.Bucket)
}

const whatIsShared = `
# Servers on this store share their counts and lockouts, while it is up.
# They do not share the table of tenants: change a plan on each of them.
`

const greeting = `saas is listening on %[1]s

Tenants: shop (New York) and news (Berlin), both on the free plan
Free:    10 requests a second, 1,000 credits a day and 10,000 a billing month
Costs:   a search is 1 credit, and an export 200

# Search, and see the limits in the headers.
curl -i %[1]s/search -H 'Authorization: Bearer demo-key-shop'

# Export until the day has no room: 429. The server logs a warning at 80 %%.
for i in $(seq 5); do curl -X POST %[1]s/export -H 'Authorization: Bearer demo-key-shop'; done; echo

# See what is used. That takes no credits.
curl %[1]s/usage -H 'Authorization: Bearer demo-key-shop'

# Upgrade, and export again. What was used stays used.
curl -X PUT %[1]s/plan -H 'Authorization: Bearer demo-key-shop' -d plan=team
curl -X POST %[1]s/export -H 'Authorization: Bearer demo-key-shop'

# See who is refused, and raise a limit for a day. Or open that URL in a browser, with the same password.
curl -u staff:demo-password-staff -H 'Accept: application/json' -s %[1]s/admin/limits/ | grep -o '"most_refused":.{[^}]*}'
curl -u staff:demo-password-staff -is %[1]s/admin/limits/ -d action=override -d bucket=second -d key=shop -d limit=500/s -d for=24h | head -1

# Log in. Then guess five times, after which even the right password is locked out.
curl %[1]s/login -d account=news -d password=demo-password-news
for i in $(seq 5); do curl %[1]s/login -d account=news -d password=guess; done; echo
curl -i %[1]s/login -d account=news -d password=demo-password-news; echo
`
