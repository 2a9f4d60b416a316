# docs/gnn.md: converted layers on a new edge_index in each call, and on a minibatch.
- op: gnn
  matrix: [real/github, real/tolokers, real/cage11, real/web-NotreDame]
  layer: [GCNConv, SAGEConv, GATConv, TransformerConv]
  width: 128
  extras: true
- {op: gnn, matrix: real/github, layer: SAGEConv, width: 128, minibatch: 25000, extras: true}
