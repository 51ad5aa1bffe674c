# The cases are model-written.
cases:
  - name: all three facts
    input: {name: Maria Lopez, order_number: "48213", product: blender}
    assert: ["'Maria Lopez' in output.reply", "'48213' in output.reply", "'blender' in output.reply"]
  - name: no name
    input: {name: null, order_number: "55190", product: headphones}
    assert: ["'55190' in output.reply", "'null' not in output.reply", "'None' not in output.reply"]
  - name: no order
    input: {name: Chen Wei, order_number: null, product: rice cooker}
    assert: ["'Chen Wei' in output.reply", "'rice cooker' in output.reply", "'refund' not in output.reply"]
