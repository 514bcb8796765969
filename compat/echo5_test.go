package compat

import (
	"net/http"

	"github.com/labstack/echo/v5"
	"github.com/labstack/echo/v5/middleware"
)

func forEcho(limit func(http.Handler) http.Handler) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) (err error) {
			outer := c.Response()
			defer c.SetResponse(outer) // restore it for the logger
			limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				c.SetRequest(r)
				c.SetResponse(echo.NewResponse(w, c.Logger()))
				if err = next(c); err != nil {
					c.Echo().HTTPErrorHandler(c, err) // now, while the limiter can see the status
				}
			})).ServeHTTP(outer, c.Request())
			return err
		}
	}
}

func echo5App(a *app) http.Handler {
	l, limit, exports := a.limiter, a.enforcer.Handler, a.exports
	logger := middleware.RequestLoggerWithConfig(middleware.RequestLoggerConfig{
		LogStatus: true,
		LogValuesFunc: func(_ *echo.Context, v middleware.RequestLoggerValues) error {
			a.logged <- logLine{v.Status, v.Error}
			return nil
		},
	})

	e := echo.New()
	e.Use(logger)
	api := e.Group("/api", forEcho(limit))

	e.GET("/healthz", echo.WrapHandler(http.HandlerFunc(health)))
	api.GET("/caller", func(c *echo.Context) error { return c.String(http.StatusOK, callerKey(c.Request())) })
	api.GET("/export", func(c *echo.Context) error {
		if !l.Admit(c.Response(), c.Request(), exports.For(callerKey(c.Request()))) {
			return nil
		}
		return c.String(http.StatusOK, "exported")
	})
	api.GET("/login", func(c *echo.Context) error {
		if !knowsPassword(c.Request()) {
			return echo.ErrUnauthorized
		}
		return nil
	}, forEcho(a.countAttempts))
	api.GET("/401/written", func(c *echo.Context) error { return c.JSON(http.StatusUnauthorized, denied) })
	api.GET("/401/returned", func(*echo.Context) error { return echo.NewHTTPError(http.StatusUnauthorized, denied) })
	api.GET("/403/bare", func(c *echo.Context) error { return c.NoContent(http.StatusForbidden) })
	api.GET("/broken", func(*echo.Context) error { return errBroken })
	api.GET("/socket", echo.WrapHandler(http.HandlerFunc(echoSocket)))
	api.GET("/events", echo.WrapHandler(a.events))
	return e
}
