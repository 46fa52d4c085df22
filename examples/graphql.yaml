# Read the orders of one shop, without the customers' contact details, and add notes to them.
version: 1
name: shop-orders
allow:
  - id: orders
    host: shop.example.com
    path: /graphql
    graphql:
      operation: query
      field: [order, orders]
      args: {$.shop: berlin, $.first: {optional: {max: 100}}}
      without: [email, "phone*"]
  - id: notes
    host: shop.example.com
    path: /graphql
    graphql:
      operation: mutation
      field: addNote
      args: {$.input.shop: berlin}
      only: {note: [id, createdAt]}
