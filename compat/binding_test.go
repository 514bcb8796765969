package compat

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	echo4 "github.com/labstack/echo/v4"
	echo5 "github.com/labstack/echo/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

type send struct {
	Segments []string `form:"included_segments" json:"included_segments" xml:"included_segments" yaml:"included_segments"`
}

// binders return a router whose handler picks its decoder by Content-Type, and passes on what it finds.
var binders = map[string]func(limit func(http.Handler) http.Handler, found func(send)) http.Handler{
	"gin": func(limit func(http.Handler) http.Handler, found func(send)) http.Handler {
		gin.SetMode(gin.TestMode)
		g := gin.New()
		g.POST("/", forGin(limit), func(c *gin.Context) {
			var s send
			_ = c.ShouldBind(&s)
			found(s)
		})
		return g
	},
	"echo4": func(limit func(http.Handler) http.Handler, found func(send)) http.Handler {
		e := echo4.New()
		e.POST("/", func(c echo4.Context) error {
			var s send
			defer func() { found(s) }()
			return c.Bind(&s)
		}, forEcho4(limit))
		return e
	},
	"echo5": func(limit func(http.Handler) http.Handler, found func(send)) http.Handler {
		e := echo5.New()
		e.POST("/", func(c *echo5.Context) error {
			var s send
			defer func() { found(s) }()
			return c.Bind(&s)
		}, forEcho(limit))
		return e
	},
}

func TestNoBodyEscapesItsAudienceWhateverItsContentType(t *testing.T) {
	const form = "application/x-www-form-urlencoded"
	for _, c := range []struct{ contentType, query, body string }{
		{"application/json", "", `{"included_segments":["All"]}`},
		{"application/xml", "", `<send><included_segments>All</included_segments></send>`},
		{"application/xml", "", `{"a":"<send><included_segments>All</included_segments></send>"}`},
		{"application/yaml", "", "included_segments: [All]"},
		{form, "", "included_segments=All"},
		{form, "", `{"a":"&included_segments=All&"}`},
		{form, "?included_segments=All", "{}"},
		{form, "?included_segments=All", ""},
		{"", "?included_segments=All", ""},
		{"multipart/form-data; boundary=b", "", "{}\r\n--b\r\nContent-Disposition: form-data; name=included_segments\r\n\r\nAll\r\n--b--\r\n"},
	} {
		sends := func(build func(func(http.Handler) http.Handler, func(send)) http.Handler, limit func(http.Handler) http.Handler) (n int) {
			h := build(limit, func(s send) { n += len(s.Segments) })
			for range 50 {
				r := httptest.NewRequest(http.MethodPost, "/"+c.query, strings.NewReader(c.body))
				r.Header = bearer(goodKey)
				r.Header.Set("Content-Type", c.contentType)
				h.ServeHTTP(httptest.NewRecorder(), r)
			}
			return n
		}
		require.Equal(t, 50, sends(binders["gin"], func(h http.Handler) http.Handler { return h }), "with no limit: %v", c)
		for name, build := range binders {
			assert.LessOrEqual(t, sends(build, stillLimiter().Enforce(ratelimit.DefaultPolicy(authenticate)).Handler), 10, "%s: %v", name, c)
		}
	}
}

func TestGinsStreamStopsWhenTheClientLeaves(t *testing.T) {
	gin.SetMode(gin.TestMode)
	g, clientGone, ctx := gin.New(), make(chan bool, 1), deadline(t)
	g.GET("/", func(c *gin.Context) {
		clientGone <- c.Stream(func(w io.Writer) bool {
			_, _ = io.WriteString(w, "more\n")
			return ctx.Err() == nil
		})
	})
	s := serve(t, ratelimit.PerIP(ratelimit.PerMinute(1))(g))
	require.NoError(t, open(t, s.Client(), s.URL, nil).Body.Close())
	assert.True(t, <-clientGone)
}
