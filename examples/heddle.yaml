# The model and tools of the examples. docs/patterns.md is the guide to them.
format: 1

models:
  assistant:
    # Set MODEL_PROVIDER=openai and OPENAI_API_KEY for a real model. Change `model` and `price` together.
    provider: ${MODEL_PROVIDER:-scripted}
    model: gpt-5.4-mini
    base_url: ${OPENAI_BASE_URL:-https://api.openai.com/v1}
    api_key: ${OPENAI_API_KEY:-}
    price: { input: 0.75, cached_input: 0.075, output: 4.50 }
    max_output_tokens: ${MAX_OUTPUT_TOKENS:-4096}

    # What the scripted provider answers to the inputs in docs/patterns.md. A real provider ignores this.
    replies:
      # Tool calls. A chain stops at a call that failed, as all do without `heddle desk`.
      - when: round > 0 and node not in ["coder", "reviewer"] and '"success":false' in messages[-1].content
        text: "My last call did not succeed, so I have stopped: {{ messages[-1].content }}"
      - { when: node == "forecaster" and round == 0, tool_calls: [{ name: get_weather, args: { city: 杭州 } }] }
      - when: node == "dispatcher" and round == 0
        tool_calls: [{ name: get_weather, args: { city: "{{ prompt.split()[-1] }}" } }]
      - when: node == "dispatcher" and round == 1
        tool_calls: [{ name: estimate_delay, args: { order: "{{ prompt.split()[1] }}", weather: 大雨 } }]
      - when: node == "dispatcher" and round == 2
        tool_calls: [{ name: notify_customer, args: { order: "{{ prompt.split()[1] }}", text: Rain delays your order by a day. } }]
      - { when: node == "researcher" and round == 0, tool_calls: [{ name: web_search, args: { query: "{{ prompt }}" } }] }
      - when: node == "researcher" and round == 1 and "coder" in messages[0].content
        tool_calls: [{ name: browse, args: { url: "https://example.com/" } }]
      - when: node == "coder" and round == 0
        tool_calls:
          - name: lint
            args: &program { code: &leap "def is_leap(y): return y % 4 == 0 and (y % 100 != 0 or y % 400 == 0)" }
      - when: node == "coder" and round == 1 and '"success":true' in messages[-1].content
        tool_calls: [{ name: execute, args: *program }]
      - { when: node == "reviewer" and round == 0, tool_calls: [{ name: analyze, args: *program }] }
      # customer_service
      - when: node == "assist" and round == 0 and prompt.split()[-1].startswith("A-")
        tool_calls:
          - { name: get_order, args: { id: &order "{{ prompt.split()[-1] }}" } }
          - name: remember
            args: { text: "Asked where order {{ prompt.split()[-1] }} is.", action: track, entity: { type: order, id: *order } }
      - { when: node == "assist" and round > 0, text: Your order is on its way. }
      - when: node == "assist" and "<memories_of_this_user>" in prompt
        text: "I have this in my notes: {{ prompt.split('\"text\":\"')[1].split('\"')[0] }}"
      - { when: node == "assist", text: Which order is that? }
      # weather, shipping
      - { when: node == "forecaster", text: 杭州未来24小时有大雨，18至23°C，请带伞。 }
      - { when: node == "dispatcher", text: "Rain delays the order by a day, and the customer has been told." }
      # triage
      - { when: node == "intent", output: { intent: question } }
      - { when: node == "plan", output: { tool: none, name: "" } }
      - { when: node == "review", output: { reply: "Install the VPN client from Self Service.", needs_person: false } }
      # support, support_supervised
      - { when: node == "classify", output: { category: billing, tags: [refund] } }
      - { when: node == "understand", text: refund for a double charge }
      - { when: 'node in ["draft", "generate"]', text: Sorry about that. A double charge is refunded within five days. }
      - { when: node == "proofread", output: { approved: true, reason: It is polite and answers the question. } }
      - { when: node == "summarise", text: The customer was charged twice and was told of the refund. }
      # team, team_handoff, team_review
      - when: node == "product_manager"
        text: "Persona: a blogger. Must: shorten a URL. Accepted when a code redirects within 50 ms."
      - when: node == "architect"
        text: "A hash can collide and a counter cannot, so count. Interface: shorten(url) gives a code."
      - when: node == "developer" and "marker" in messages[0].content and messages | length > 3
        text: I have made the codes count up. [done]
      - when: node == "developer" and "marker" in messages[0].content
        text: Should codes be hashed or counted? [needs architect]
      - { when: node == "developer", text: "def shorten(url): urls.append(url); return len(urls)" }
      - { when: node == "test_plan", text: "Shorten two URLs, an empty one and a javascript: one." }
      - when: node == "qa_engineer" and "security_finding" in messages[0].content
        output: { comments: "It accepts javascript: URLs.", security_finding: true }
      - { when: node == "qa_engineer", text: It matches the design. Add a test for an empty URL. }
      - { when: node == "security_expert", text: "High: a link can run script. Accept only http and https." }
      # supervisor
      - when: node == "supervisor"
        output:
          tasks:
            - { worker: researcher, task: Find the price of a rail pass. }
            - { worker: analyst, task: Work out how many trips pay for a pass. }
      - { when: node == "researcher", text: "I have searched, but this reply is scripted." }
      - { when: node == "analyst", text: Divide the price of the pass by the single fare. }
      - { when: node == "sum_up", text: A pass pays once your fares add up to its price. Check today's prices. }
      # debate
      - { when: node == "proposer", output: { argument: One commit can change every caller., concede: false } }
      - { when: node == "opposer", output: { argument: Every build gets slower., concede: false } }
      - { when: node == "judge", output: { reason: The point about callers went unanswered., winner: proposer } }
      # research_code
      - { when: node == "coder", text: *leap }
      - { when: node == "reviewer", output: { comments: It handles centuries., approved: true } }
      # article
      - { when: node == "writer" and "<feedback>" in prompt, text: "The Moon pulls the sea, so most coasts get two tides a day." }
      - { when: node == "writer", text: The Moon pulls the sea. }
      - { when: node == "editor" and "a day" in prompt, output: { feedback: Ready., decision: finish } }
      - { when: node == "editor", output: { feedback: Say how often tides come., decision: revise } }
      # map_reduce
      - { when: node == "map", text: "{{ prompt.split('.')[0] }}." }
      - { when: node == "reduce", text: "In short: {{ prompt }}" }
      # chat
      - { when: node == "compress", text: "We have talked for a while, and I repeated what you said." }
      - { text: "You said: {{ prompt }}" }

tools:
  # Tavily's search API. For the real one, set SEARCH_URL=https://api.tavily.com and SEARCH_API_KEY.
  web_search:
    description: Searches the web, and gives the title, address and an excerpt of up to five pages.
    risk: low
    idempotent: true
    parameters: { type: object, properties: { query: { type: string } }, required: [query] }
    http:
      url: ${SEARCH_URL:-http://127.0.0.1:7421}/search
      headers: { Authorization: "Bearer ${SEARCH_API_KEY:-none}" }
      body: { query: "{{ args.query }}", max_results: 5 }
      result: |-
        {% for page in response.body.results[:5] %}{{ page.title }} ({{ page.url }}): {{ page.content | default('') }}
        {% endfor %}

  remember:
    description: Keeps one fact about this customer for later conversations.
    risk: low
    remember: {}

  # The rest stand for services of your own. `heddle desk` has a canned answer for each.
  browse:
    description: Reads the text of one public web page.
    risk: low
    parameters: { type: object, properties: { url: { type: string } }, required: [url] }
    http: { method: GET, url: "${TOOLS_URL:-http://127.0.0.1:7421}/browse" }

  execute:
    description: Runs a Python program in a sandbox, and gives its output.
    risk: medium
    parameters: &code { type: object, properties: { code: { type: string } }, required: [code] }
    http: { url: "${TOOLS_URL:-http://127.0.0.1:7421}/execute" }

  lint:
    description: Lists the style faults of a Python program, without running it.
    risk: low
    parameters: *code
    http: { url: "${TOOLS_URL:-http://127.0.0.1:7421}/lint" }

  analyze:
    description: Lists the type errors and unsafe calls of a Python program, without running it.
    risk: low
    parameters: *code
    http: { url: "${TOOLS_URL:-http://127.0.0.1:7421}/analyze" }

  check_service:
    description: Reads whether one service is up.
    risk: low
    parameters: &name { type: object, properties: { name: { type: string, minLength: 1 } }, required: [name] }
    http: { method: GET, url: "${TOOLS_URL:-http://127.0.0.1:7421}/services/{{ args.name }}" }

  restart_service:
    description: Restarts one service, which disconnects everyone who is using it.
    risk: high
    parameters: *name
    http: { url: "${TOOLS_URL:-http://127.0.0.1:7421}/services/{{ args.name }}/restart" }

  get_weather:
    description: Gives a Chinese city's temperature, humidity, wind and chance of rain for the next 24 hours.
    risk: low
    parameters: &city
      type: object
      properties:
        city:
          type: string
          pattern: "^[\u4e00-\u9fff]{2,}$"
          description: The Chinese name of a city of prefecture level or above, such as 北京 or 杭州.
      required: [city]
    timeout: 3s
    retry: { attempts: 1 }
    fallback: get_weather_cached
    http:
      method: GET
      url: ${TOOLS_URL:-http://127.0.0.1:7421}/weather
      result: &forecast >-
        {% set it = response.body %}{{ args.city }}未来24小时：气温{{ it.low_c }}至{{ it.high_c }}°C，湿度{{
        it.humidity }}%，{{ it.wind }}，降水概率{{ it.rain_chance }}%。{% if it.stored_at %}（{{ it.stored_at }}的缓存）{% endif %}

  get_weather_cached:
    description: Gives the last forecast that was stored for a city.
    risk: low
    parameters: *city
    timeout: 3s
    http: { method: GET, url: "${TOOLS_URL:-http://127.0.0.1:7421}/weather/cached", result: *forecast }

  get_order:
    description: Reads where one order is.
    risk: low
    parameters: { type: object, properties: { id: { type: string } }, required: [id] }
    cache: 5m
    http: { method: GET, url: "${TOOLS_URL:-http://127.0.0.1:7421}/orders/{{ args.id }}" }

  estimate_delay:
    description: Estimates by how many hours the given weather delays an order.
    risk: low
    parameters: { type: object, properties: { order: { type: string }, weather: { type: string } }, required: [order, weather] }
    http: { method: GET, url: "${TOOLS_URL:-http://127.0.0.1:7421}/delay" }

  notify_customer:
    description: Sends a message to the customer who placed an order.
    risk: medium
    parameters: { type: object, properties: { order: { type: string }, text: { type: string } }, required: [order, text] }
    http: { url: "${TOOLS_URL:-http://127.0.0.1:7421}/orders/{{ args.order }}/notify" }

  build_report:
    description: Builds a report on a topic, and gives its id.
    risk: low
    parameters: { type: object, properties: { topic: { type: string } }, required: [topic] }
    http: { url: "${TOOLS_URL:-http://127.0.0.1:7421}/reports" }

  email_report:
    description: Emails a report to one address.
    risk: medium
    parameters: { type: object, properties: { id: { type: string }, to: { type: string } }, required: [id, to] }
    http: { url: "${TOOLS_URL:-http://127.0.0.1:7421}/reports/{{ args.id }}/email" }

  post_to_chat:
    description: Posts a message in one of the team's chat channels.
    risk: low
    parameters: { type: object, properties: { channel: { type: string }, text: { type: string } }, required: [channel, text] }
    http: { url: "${TOOLS_URL:-http://127.0.0.1:7421}/channels/{{ args.channel }}/post" }
