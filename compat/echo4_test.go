package compat

import (
	"net/http"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"
)

func forEcho4(limit func(http.Handler) http.Handler) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) (err error) {
			outer := c.Response()
			defer c.SetResponse(outer)
			limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				c.SetRequest(r)
				c.SetResponse(echo.NewResponse(w, c.Echo()))
				if err = next(c); err != nil {
					c.Error(err) // now, while the limiter can see the status
				}
				if c.Response().Status != outer.Status {
					err = nil // the limiter sent a 429 instead, so keep the logger from logging the error's status
				}
			})).ServeHTTP(outer, c.Request())
			return err
		}
	}
}

func echo4App(a *app) http.Handler {
	l, limit, exports := a.limiter, a.enforcer.Handler, a.exports
	logger := middleware.RequestLoggerWithConfig(middleware.RequestLoggerConfig{
		LogStatus: true,
		LogError:  true,
		LogValuesFunc: func(_ echo.Context, v middleware.RequestLoggerValues) error {
			a.logged <- logLine{v.Status, v.Error}
			return nil
		},
	})

	e := echo.New()
	e.Use(logger)
	api := e.Group("/api", forEcho4(limit))

	e.GET("/healthz", echo.WrapHandler(http.HandlerFunc(health)))
	api.GET("/caller", func(c echo.Context) error { return c.String(http.StatusOK, callerKey(c.Request())) })
	api.GET("/export", func(c echo.Context) error {
		if !l.Admit(c.Response(), c.Request(), exports.For(callerKey(c.Request()))) {
			return nil
		}
		return c.String(http.StatusOK, "exported")
	})
	api.GET("/login", func(c echo.Context) error {
		if !knowsPassword(c.Request()) {
			return echo.ErrUnauthorized
		}
		return nil
	}, forEcho4(a.countAttempts))
	api.GET("/401/written", func(c echo.Context) error { return c.JSON(http.StatusUnauthorized, denied) })
	api.GET("/401/returned", func(echo.Context) error { return echo.NewHTTPError(http.StatusUnauthorized, denied) })
	api.GET("/403/bare", func(c echo.Context) error { return c.NoContent(http.StatusForbidden) })
	api.GET("/broken", func(echo.Context) error { return errBroken })
	api.GET("/socket", echo.WrapHandler(http.HandlerFunc(echoSocket)))
	api.GET("/events", echo.WrapHandler(a.events))
	return e
}
