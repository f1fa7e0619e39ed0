import type { Ask } from 'belay/events'
import { parseTyped, safe } from '../../text.js'
import { post } from '../api.js'
import { useAction } from '../hooks.js'
import { Icon } from '../parts/icon.js'
import { Complaint } from '../parts/notices.js'
import { Value } from '../parts/value.js'
import { fullTime } from '../words.js'
import type { Moment } from './moment.js'

function Question({ id, ask, isRunning }: { id: string; ask: Ask; isRunning: boolean }) {
  const [run, { isBusy, isDone: isSent, error }] = useAction()
  const answer = (value: unknown) => post(`sessions/${id}/answer`, { askId: ask.askId, value })
  function submit(event: SubmitEvent) {
    event.preventDefault()
    run(async () => answer(parseTyped(new FormData(event.target as HTMLFormElement).get('answer') as string)))
  }
  return (
    <form class="question" aria-label={`Question: ${ask.name}`} onSubmit={submit}>
      <Icon name="ask" tone="waiting" />
      <div class="asked">
        <h2>
          {safe(ask.name)}
          <span class="dim">needs an answer{ask.until !== undefined && ` by ${fullTime(ask.until)}`}</span>
        </h2>
        {ask.data !== undefined && <Value of={ask.data} />}
        <Complaint error={error} />
      </div>
      {isSent ? (
        <p class="dim" role="status">
          {isRunning ? 'Answered.' : 'Answered. The session reads it when a process next runs it.'}
        </p>
      ) : (
        <fieldset class="field" disabled={isBusy}>
          <button type="button" class="primary" title="Answer true" onClick={() => run(() => answer(true))}>
            Yes
          </button>
          <button type="button" title="Answer false" onClick={() => run(() => answer(false))}>
            No
          </button>
          <input
            name="answer"
            aria-label="Answer, as text or JSON"
            placeholder="Or text, or JSON"
            autocomplete="off"
            required
          />
          <button type="submit">Answer</button>
        </fieldset>
      )}
    </form>
  )
}

/** The questions that are open now, wherever the scrubber is. */
export const Asks = ({ head, isRunning }: Moment) => (
  <div class="questions" aria-live="polite">
    {head.asks.map((ask) => (
      <Question key={ask.askId} id={head.id} ask={ask} isRunning={isRunning} />
    ))}
  </div>
)
