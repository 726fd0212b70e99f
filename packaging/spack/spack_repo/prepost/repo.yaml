repo:
  namespace: prepost
  api: v2.0
