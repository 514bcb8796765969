module github.com/ratelimit/ratelimit/otellimit

go 1.26.0

require github.com/ratelimit/ratelimit v0.0.0-20270104152900-88370707f5af

replace github.com/ratelimit/ratelimit => ../
