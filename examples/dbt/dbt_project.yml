name: orders
profile: orders
flags:
  send_anonymous_usage_stats: false
