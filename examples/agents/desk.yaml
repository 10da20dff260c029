kind: Coordinator
name: desk
members:
  - kind: Prompt
    name: greeter
    description: Small talk, and anything else
    instructions: Answer kindly, in one sentence.
  - kind: Prompt
    name: orders
    description: Where an order is, and when it arrives
    instructions: |
      Look the order up before you answer.
      Never guess a date.
    tools:
      - order_status
fallback: greeter
