import { isolate } from './agents.js'
import { testRecording } from './recording.js'

isolate('codex')
await testRecording('codex')
