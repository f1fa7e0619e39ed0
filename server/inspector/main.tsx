import { render } from 'preact'
import { useErrorBoundary } from 'preact/hooks'
import { useValue } from './hooks.js'
import { SessionList } from './list/sessions.js'
import { Bar } from './parts/bar.js'
import { Failure } from './parts/notices.js'
import { SignIn } from './parts/sign-in.js'
import { route } from './route.js'
import { SessionPage } from './session/page.js'
import { token } from './token.js'

function App() {
  const [error, reset] = useErrorBoundary() as [Error | undefined, () => void]
  const { id } = useValue(route)
  if (!useValue(token)) return <SignIn />
  if (!error) return id === undefined ? <SessionList /> : <SessionPage key={id} id={id} />
  return (
    <>
      <Bar />
      <Failure title="The inspector could not show this" error={error} retry={reset} />
    </>
  )
}

render(<App />, document.body)
