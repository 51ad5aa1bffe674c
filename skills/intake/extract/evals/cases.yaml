# The messages and their expected facts are model-written.
cases:
  - name: all three facts
    input: {message: "Hi, I am Maria Lopez. Order 48213 arrived but the blender is cracked."}
    expect: {name: Maria Lopez, order_number: "48213", product: blender}
  - name: signed at the end
    input: {message: "The headphones in order 55190 only play on one side.\n\nRegards,\nDaniel Okafor"}
    expect: {name: Daniel Okafor, order_number: "55190", product: headphones}
  - name: order with letters
    input: {message: "My name is Chen Wei and my order A-20931 was for a rice cooker, but the box was empty."}
    expect: {name: Chen Wei, order_number: "A-20931", product: rice cooker}
  - name: lower case
    input: {message: "hey its sam patel, order 30458, the backpack zipper broke"}
    expect: {name: sam patel, order_number: "30458", product: backpack}
  - name: accents
    input: {message: "Bonjour, I'm Zoé Lefèvre. The toaster from order 61877 smells of smoke."}
    expect: {name: Zoé Lefèvre, order_number: "61877", product: toaster}
  - name: leading zeros
    input: {message: "This is John Smith. Where is my monitor? The order number is 004512."}
    expect: {name: John Smith, order_number: "004512", product: monitor}
  - name: other numbers too
    input: {message: "I paid 129 dollars on 3 March for an office chair, order 88231, and one wheel is missing. Fatima Hassan"}
    expect: {name: Fatima Hassan, order_number: "88231", product: office chair}
  - name: angry
    input: {message: "THIRD time I am writing!! Order 19004. The vacuum cleaner still does not work. Greg Olsen"}
    expect: {name: Greg Olsen, order_number: "19004", product: vacuum cleaner}
  - name: praise
    input: {message: "Just wanted to say the yoga mat is great. Order 72650. Best, Lena Fischer"}
    expect: {name: Lena Fischer, order_number: "72650", product: yoga mat}
  - name: order first
    input: {message: "Re: order 40077. Hello, Ahmed Khan here, can I exchange the jacket for a larger size?"}
    expect: {name: Ahmed Khan, order_number: "40077", product: jacket}
  - name: no order number
    input: {message: "Hello, I'm Rosa Diaz and the coffee grinder that I bought is very loud."}
    expect: {name: Rosa Diaz, order_number: null, product: coffee grinder}
  - name: no name
    input: {message: "Order 23981 came today and the mirror is scratched."}
    expect: {name: null, order_number: "23981", product: mirror}
  - name: no product
    input: {message: "Good morning, this is Peter Novak. Please cancel order 66402."}
    expect: {name: Peter Novak, order_number: "66402", product: null}
  - name: product alone
    input: {message: "Does the tent come with pegs?"}
    expect: {name: null, order_number: null, product: tent}
  - name: order alone
    input: {message: "Where is order 51236?"}
    expect: {name: null, order_number: "51236", product: null}
  - name: nothing to find
    input: {message: "What time do you open on Sundays?"}
    expect: {name: null, order_number: null, product: null}
# What the embedded model reaches. The workflow drops the facts that it makes up; a larger model should pass all.
thresholds: {pass_rate: 0.6}
