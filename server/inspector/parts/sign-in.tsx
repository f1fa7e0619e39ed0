import { useTitle, useValue } from '../hooks.js'
import { offerToken, wasRefused } from '../token.js'
import { Bar } from './bar.js'
import { Complaint, Empty } from './notices.js'

const REFUSAL = new Error('The server did not accept that token. If it has restarted, use its new link.')

function submit(event: SubmitEvent) {
  event.preventDefault()
  offerToken(new FormData(event.target as HTMLFormElement).get('token') as string)
}

export function SignIn() {
  useTitle('Token needed')
  return (
    <>
      <Bar />
      <main class="centre">
        <Empty icon="key" title="This server needs its token">
          <p>
            Paste the link that <code>belay serve</code> printed, or the value of <code>BELAY_TOKEN</code>.
          </p>
          <form class="field" onSubmit={submit}>
            <input
              name="token"
              type="password"
              aria-label="Token or link"
              placeholder="Token or link"
              autocomplete="off"
              required
              autofocus
            />
            <button type="submit" class="primary">
              Continue
            </button>
          </form>
          <Complaint error={useValue(wasRefused) ? REFUSAL : undefined} />
        </Empty>
      </main>
    </>
  )
}
