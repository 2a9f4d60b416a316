# docs/attention.md: 8 heads of 16 on the real graphs, and scores of width 128.
- &graphs
  op: attention
  matrix: [real/cora, real/email-Enron, real/github, real/tolokers, real/web-NotreDame]
  width: 128
  score: additive
  group: additive
- {<<: *graphs, score: dot, group: dot}
- {<<: *graphs, score: gatv2, group: gatv2}
- {op: sddmm, matrix: [real/cora, real/email-Enron, real/github, real/tolokers, real/web-NotreDame], width: 128}
