catalog: 3000/min
playback:
  limit: 10800/min
  overrides:
    acme: 30000/min
    monitoring: unlimited
