package compat

import (
	"io"
	"net/http"

	"github.com/gin-gonic/gin"
)

func forGin(limit func(http.Handler) http.Handler) gin.HandlerFunc {
	return func(c *gin.Context) {
		outer, admitted := c.Writer, false
		defer func() { c.Writer = outer }()
		limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			c.Writer, c.Request, admitted = ginWriter{outer, w}, r, true
			c.Next()
			if !outer.Written() {
				w.WriteHeader(outer.Status()) // gin has recorded the status, but not sent it
			}
		})).ServeHTTP(outer, c.Request)
		if !admitted {
			c.Abort()
		}
	}
}

// A ginWriter sends what gin writes through the limiter's writer.
type ginWriter struct {
	gin.ResponseWriter
	limited http.ResponseWriter
}

func (w ginWriter) WriteHeaderNow() {
	if !w.Written() {
		w.limited.WriteHeader(w.Status())
		w.ResponseWriter.WriteHeaderNow()
	}
}
func (w ginWriter) Write(p []byte) (int, error)       { w.WriteHeaderNow(); return w.limited.Write(p) }
func (w ginWriter) WriteString(s string) (int, error) { return w.Write([]byte(s)) }
func (w ginWriter) Flush()                            { w.WriteHeaderNow(); w.ResponseWriter.Flush() }
func (w ginWriter) Unwrap() http.ResponseWriter       { return w.limited }

func ginApp(a *app) http.Handler {
	gin.SetMode(gin.TestMode)
	l, limit, exports := a.limiter, a.enforcer.Handler, a.exports
	logger := gin.LoggerWithConfig(gin.LoggerConfig{Output: io.Discard, Formatter: func(p gin.LogFormatterParams) string {
		a.logged <- logLine{status: p.StatusCode}
		return ""
	}})

	g := gin.New()
	g.Use(logger)
	api := g.Group("/api", forGin(limit))

	g.GET("/healthz", gin.WrapF(health))
	api.GET("/caller", func(c *gin.Context) { c.String(http.StatusOK, callerKey(c.Request)) })
	api.GET("/export", func(c *gin.Context) {
		if !l.Admit(c.Writer, c.Request, exports.For(callerKey(c.Request))) {
			return
		}
		c.String(http.StatusOK, "exported")
	})
	api.GET("/login", forGin(a.countAttempts), func(c *gin.Context) {
		if !knowsPassword(c.Request) {
			c.Status(http.StatusUnauthorized)
		}
	})
	api.GET("/401/written", func(c *gin.Context) { c.JSON(http.StatusUnauthorized, denied) })
	api.GET("/401/noted", func(c *gin.Context) { c.Status(http.StatusUnauthorized) })
	api.GET("/401/corrected", func(c *gin.Context) {
		c.Status(http.StatusCreated)
		c.Status(http.StatusUnauthorized)
		_, _ = c.Writer.WriteString(denied)
	})
	api.GET("/403/bare", func(c *gin.Context) { c.AbortWithStatus(http.StatusForbidden) })
	api.GET("/403/flushed", func(c *gin.Context) {
		c.Status(http.StatusForbidden)
		c.Writer.Flush()
	})
	api.GET("/socket", gin.WrapF(echoSocket))
	api.GET("/events", gin.WrapH(a.events))
	return g
}
