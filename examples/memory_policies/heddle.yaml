# Enables the memory policies that are off by default. Each discards or withholds data; see docs/memory.md.
format: 1

models:
  assistant:
    # Echoes its prompt, which shows what was retrieved.
    provider: scripted
    replies: [{ text: "{{ prompt }}" }]

memory:
  # The score of an unpinned memory is halved for each week of its age.
  half_life: 7d
  # The weekly sweep deletes unpinned memories whose value is below 0.2.
  forget_below: 0.2

knowledge:
  # The sweep splits a passage into paragraphs after 100 uses.
  split_after_uses: 100
  collections:
    manual: { version: v2.0 }
