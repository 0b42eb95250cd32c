name: format-1
data: rolls.json
settings: {hidden_size: 2, epochs: 2, learning_rate: {log_uniform: [0.01, 0.1]}}
compare: {gru: {cell: gru}, own: {cell: "minimal_gated.py:MinimalGated"}}
search: {trials: 1}
confirm: {seeds: 1}
