roles:
  - name: approvers
    permissions:
      - approve
    scope: all
    connections: []
  - name: shop
    permissions: []
    scope: own
    connections:
      - model
connections:
  - name: model
    kind: llm
    provider: openai-chat
    model: m
    api_version: null
    url: http://127.0.0.1:33999/v1
    api_key: ${MODEL_API_KEY}
    allow_private: true
    owner: null
  - name: shop
    kind: http
    url: http://127.0.0.1:40137
    secret_headers:
      Authorization: ${SHOP_AUTHORIZATION}
    secret_query: {}
    allow_private: true
    owner: null
  - name: stock
    kind: sql
    url: sqlite:///stock.sqlite3
    owner: null
tools:
  - name: cached
    kind: python
    spec:
      code: |-
        def greet(name: str) -> str:
            """Greet someone."""
            return "Hi, " + name
    cache:
      ttl_seconds: 3600
      scope: caller
    enabled: true
    owner: null
    roles:
      - shop
    requires_auth: true
    rate_limit: null
    role_rate_limits: {}
    total_rate_limit: null
    quota: null
    requires_approval: false
    store_values: true
    tags: []
  - name: greet
    kind: python
    spec:
      code: |-
        def greet(name: str) -> str:
            """Greet someone."""
            return "Published, " + name
    enabled: true
    owner: null
    roles:
      - shop
    requires_auth: true
    rate_limit: null
    role_rate_limits: {}
    total_rate_limit: null
    quota: null
    requires_approval: false
    store_values: true
    tags: []
  - name: hello
    kind: python
    spec:
      code: |-
        def greet(name: str) -> str:
            """Greet someone."""
            return "Grüezi, " + name
    retries: 1
    tests:
      - arguments:
          name: Bo
        result: Grüezi, Bo
    enabled: true
    owner: null
    roles:
      - shop
    requires_auth: true
    rate_limit: null
    role_rate_limits: {}
    total_rate_limit: null
    quota: null
    requires_approval: false
    store_values: true
    tags: []
  - name: order
    description: A tool of the shop.
    kind: http
    spec:
      connection: shop
      path: /orders/{id}
      pick: ok
    enabled: true
    owner: null
    roles:
      - shop
    requires_auth: true
    rate_limit: null
    role_rate_limits: {}
    total_rate_limit: null
    quota: null
    requires_approval: false
    store_values: true
    tags: []
  - name: pay
    description: A tool of the shop.
    kind: http
    spec:
      connection: shop
      method: POST
      path: /pay
    parameters:
      type: object
      properties:
        cents:
          type: integer
      required:
        - cents
    enabled: true
    owner: null
    roles:
      - shop
    requires_auth: true
    rate_limit: null
    role_rate_limits: {}
    total_rate_limit: null
    quota: null
    requires_approval: false
    store_values: true
    tags: []
  - name: price
    description: A tool of the shop.
    kind: sql
    spec:
      connection: stock
      query: SELECT cents FROM stock WHERE item = :item
      rows: one
    enabled: true
    owner: null
    roles:
      - shop
    requires_auth: true
    rate_limit: null
    role_rate_limits: {}
    total_rate_limit: null
    quota: null
    requires_approval: false
    store_values: true
    tags: []
  - name: quote
    description: A tool of the shop.
    kind: workflow
    spec:
      steps:
        - id: net
          tool: price
          arguments:
            item: '{{input.item}}'
        - id: gross
          tool: with_tax
          arguments:
            cents: '{{steps.net.result.cents}}'
    effect: read
    enabled: true
    owner: null
    roles:
      - shop
    requires_auth: true
    rate_limit: null
    role_rate_limits: {}
    total_rate_limit: null
    quota: null
    requires_approval: false
    store_values: true
    tags: []
  - name: refund
    description: A tool of the shop.
    kind: http
    spec:
      connection: shop
      method: POST
      path: /refund
    parameters:
      type: object
      properties:
        cents:
          type: integer
      required:
        - cents
    enabled: true
    owner: null
    roles:
      - shop
    requires_auth: true
    rate_limit: null
    role_rate_limits: {}
    total_rate_limit: null
    quota: null
    requires_approval: true
    store_values: true
    tags: []
  - name: remember
    kind: python
    spec:
      code: |
        def remember(item: str, context: Context) -> list[str]:
            """Add an item to the basket."""
            context.session.setdefault("basket", []).append(item)
            return context.session["basket"]
    enabled: true
    owner: null
    roles:
      - shop
    requires_auth: true
    rate_limit: null
    role_rate_limits: {}
    total_rate_limit: null
    quota: null
    requires_approval: false
    store_values: true
    tags: []
  - name: take_back
    description: A tool of the shop.
    kind: workflow
    spec:
      steps:
        - tool: refund
          arguments:
            cents: '{{input.cents}}'
    enabled: true
    owner: null
    roles:
      - shop
    requires_auth: true
    rate_limit: null
    role_rate_limits: {}
    total_rate_limit: null
    quota: null
    requires_approval: false
    store_values: true
    tags: []
  - name: with_limit
    kind: python
    spec:
      code: |-
        def greet(name: str) -> str:
            """Greet someone."""
            return "Hi, " + name
    enabled: true
    owner: null
    roles:
      - shop
    requires_auth: true
    rate_limit: 2/day
    role_rate_limits: {}
    total_rate_limit: null
    quota: null
    requires_approval: false
    store_values: true
    tags: []
  - name: with_quota
    kind: python
    spec:
      code: |-
        def greet(name: str) -> str:
            """Greet someone."""
            return "Hi, " + name
    enabled: true
    owner: null
    roles:
      - shop
    requires_auth: true
    rate_limit: null
    role_rate_limits: {}
    total_rate_limit: null
    quota: 4/month
    requires_approval: false
    store_values: true
    tags: []
  - name: with_tax
    kind: function
    spec: {}
    enabled: true
    owner: null
    roles:
      - shop
    requires_auth: true
    rate_limit: null
    role_rate_limits: {}
    total_rate_limit: null
    quota: null
    requires_approval: false
    store_values: true
    tags: []
