import type { SessionEvent } from 'belay/events'
import { useState } from 'preact/hooks'
import { count, safe, safeLines } from '../../text.js'
import { More, Section } from '../parts/controls.js'
import { Value } from '../parts/value.js'

/** How much is shown at first, from the end, in characters. */
const BUDGET = 100_000
const COST_OF_A_VALUE = 2000
// oxlint-disable-next-line no-control-regex -- A terminal's colours and cursor moves begin with ESC.
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g

type Emit = SessionEvent<'turn.emitted'>
type Piece = Pick<Emit, 'seq' | 'name' | 'attempt'> & { data: unknown }

/** The last emits, with each run of text under one name joined. */
function piecesOf(emits: readonly Emit[], budget: number): [Piece[], skipped: number] {
  const pieces: Piece[] = []
  let index = emits.length
  while (index > 0 && budget > 0) {
    const { seq, name, attempt, data } = emits[--index] as Emit
    if (name === 'stdin.ended') continue
    const later = pieces.at(-1)
    const isSameRun = later?.name === name && later.attempt === attempt
    if (isSameRun && typeof data === 'string' && typeof later.data === 'string') later.data = data + later.data
    else {
      pieces.push({ seq, name, attempt, data })
      budget -= typeof data === 'string' ? 100 : COST_OF_A_VALUE
    }
    if (typeof data === 'string') budget -= data.length + 1
  }
  return [pieces.reverse(), index]
}

/** What a step or a turn emitted, such as a command's output or a model's tokens. */
export function Output({ emits }: { emits: readonly Emit[] }) {
  const [budget, setBudget] = useState(BUDGET)
  const [pieces, skipped] = piecesOf(emits, budget)
  if (pieces.length === 0) return null
  const hasAttempts = emits[0]?.attempt !== emits.at(-1)?.attempt
  return (
    <Section title="Output">
      <div class="output" tabIndex={0}>
        <div>
          {skipped > 0 && <More onClick={() => setBudget(budget * 4)}>{count(skipped, 'earlier event')}</More>}
          {pieces.map(({ seq, name, attempt, data }, index) => (
            <div key={seq}>
              {hasAttempts && attempt !== pieces[index - 1]?.attempt && <h4>Attempt {attempt}</h4>}
              <div class="piece">
                <span class="key cut">{safe(name)}</span>
                {typeof data === 'string' ? (
                  <div class="string">
                    {safeLines(data.replaceAll(TERMINAL_CODES, '').replaceAll(/\r(?!\n)/g, '\n'))}
                  </div>
                ) : (
                  data !== undefined && <Value of={data} />
                )}
              </div>
            </div>
          ))}
        </div>
      </div>
    </Section>
  )
}
