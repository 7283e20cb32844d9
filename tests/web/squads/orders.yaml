name: orders
input:
  type: array
  items:
    type: object
    properties: {sku: {type: string}, quantity: {type: integer, minimum: 1}}
    required: [sku, quantity]
context:
  type: object
  properties: {customer: {type: string}}
  required: [customer]
agents:
  packer: {instructions: Say how to pack this.}
flow: {each: packer}
