# `stipule test` runs the real workflow, and takes each model's answer from `steps`.
workflow: intake
cases:
  - name: the facts reach the reply
    input: {message: I am Maria Lopez. The blender in order 48213 is cracked.}
    steps:
      extract:
        output: {name: Maria Lopez, order_number: "48213", product: blender}
      acknowledge:
        output: {reply: "Dear Maria Lopez, thank you for your message."}
    expect:
      output: {name: Maria Lopez, order_number: "48213", product: blender}
    assert:
      - output.reply == steps.acknowledge.output.reply

  - name: a fact that the message does not contain is dropped
    input: {message: My kettle leaks.}
    steps:
      extract:
        output: {name: Tom Becker, order_number: "77120", product: kettle}
      acknowledge:
        output: {reply: "Dear customer, thank you for your message about the kettle."}
    expect:
      steps:
        acknowledge:
          input: {name: null, order_number: null, product: kettle}

  - name: no reply is drafted if the model is down
    input: {message: My kettle leaks.}
    steps:
      extract: {error: the provider is overloaded}
    expect:
      status: failed
      steps: {extract: failed, acknowledge: pending}
